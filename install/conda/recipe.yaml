# rattler-build build --recipe install/conda --variant-config install/conda/variants.yaml
package:
  name: stridefs
  version: 0.2.0

source:
  path: ../..

build:
  number: 0
  # So the installer puts the hook in site-packages, whichever Python that is.
  python:
    version_independent: true
  script:
    - autoreconf --force --install
    - ./configure --prefix="$PREFIX" --sysconfdir=/etc
    - make -j"$CPU_COUNT" install
    - cp -R "$PREFIX/share/stridefs/hook/stridefs_hook" "$SP_DIR"

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ stdlib("c") }}
    - autoconf
    - automake
    - make
    - pkg-config
  host:
    - expat
    - jansson
    - libarchive
    - libcurl
    - libfuse3
    - libiconv
    - liburing
    - openssl
    - python
    - squashfuse
    - xxhash
    - zlib
    - zstd
    # pkg-config wants the files of libarchive's own libraries.
    - liblzma-devel
    - libxml2-devel
  run:
    - python >=3.8
    - squashfuse
  ignore_run_exports:
    from_package:
      - liblzma-devel
      - libxml2-devel
      - python

tests:
  - script:
      - mkdir data && echo content >data/file
      - stridefs pack data data.sqfs && stridefs verify data.sqfs
      - python -c "import stridefs_hook"

about:
  summary: A file system that gives shuffled training sequential I/O
  license: MIT
  license_file: LICENSE
