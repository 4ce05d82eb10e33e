"""Which of the published figures the README and docs/performance.md show, and in what words.

A table is a header and rows. In a cell, {CASE: FIGURE} stands for that figure and its spread.
"""

Table = list[list[str]]

LOOSE, STREAM = "against loose files", "against the streaming rate"
IDLE = "a daemon that does nothing"

UTILISATION: Table = [
    ["Time busy, of a trainer that takes", "stridefs", "The plain folder", "WebDataset"],
    ["400 JPEGs a second from a hard disk", "{utilisation: hard disk, `run`}",
     "{utilisation: hard disk, loose files on ext4}", "{utilisation: hard disk, WebDataset}"],
    ["1,000 a second from S3", "{utilisation: object store, `run`}",
     "{utilisation: object store, s3fs}, by s3fs", "{utilisation: object store, WebDataset}"]]

HEADLINES: Table = [
    ["A shuffled epoch, as fast as it can go", "Speed"],
    ["Hard disk; the JPEGs fit in memory",
     f"{{cold: {LOOSE}}} the folder, {{cold: against WebDataset}} WebDataset"],
    ["Hard disk; a quarter fits", f"{{shuffle-large: {LOOSE}}} the folder"],
    ["The same with files of 10 KB", f"{{shuffle-small: {LOOSE}}} the folder"],
    ["S3", "{s3-cold: against s3fs} s3fs, {s3-cold: against WebDataset} WebDataset"],
    ["A fast local disk, with decoding", f"{{fast-storage: {LOOSE}}} the folder"]]

PACED: Table = [
    ["Case", "Result"],
    ["`slow-trainer`: 100 a second, which seeks sustain; worst minute of a plain mount",
     "{slow-trainer: plain mount, worst minute against loose files} loose files"],
    ["`fast-trainer`: 400 a second; a plain mount, with `DistributedSampler`",
     "{fast-trainer: plain mount with DistributedSampler, busy} busy"],
    ["`retinanet-shaped`: 505 files of 323 KB a second from S3, start included",
     "{retinanet-shaped: busy, with the mount and the first epoch} busy"]]

FITS: Table = [
    ["Case", "Result"],
    ["`cold`", f"{{cold: {LOOSE}}} loose files; {{cold: {STREAM}}} streaming; "
     "{cold: against WebDataset} WebDataset; first batch in {cold: first batch}"],
    ["`cold-tiny`: 60,000 Fashion-MNIST PNGs", f"{{cold-tiny: {LOOSE}}} loose files"],
    ["`s3-cold`", "{s3-cold: against s3fs} s3fs; {s3-cold: against rclone mount} rclone; "
     "{s3-cold: against WebDataset} WebDataset"],
    ["`s3-decode`", "{s3-decode: against loose files warm in RAM} files in RAM"],
    ["`network`", f"{{network: 117 KB files that fit, {LOOSE}}} loose files"],
    ["`foreign-image`: from `mksquashfs`", "{foreign-image: against squashfuse_ll} squashfuse"],
    ["`loose-folder`: not packed", "{loose-folder: hard disk, against the folder} the folder; "
     "5 ms away, {loose-folder: network of 5 ms, against the folder}"],
    ["`loose-s3`: not packed", "{loose-s3: fitting, against s3fs} s3fs"],
    ["`no-fuse`", "{no-fuse: hard disk, fitting, against FUSE} FUSE"],
    ["`layers`: ten", "{layers: ten layers, fitting, against the plain image} one image"]]

BEYOND: Table = [
    ["Case", "Result"],
    ["`shuffle-large`: 40,000 JPEGs", f"{{shuffle-large: {LOOSE}}} loose files"],
    ["`scratch`: 2% in memory, 25% on an SSD", f"{{scratch: {LOOSE}}}"],
    ["`shuffle-small`: 100,000 of 10 KB", f"{{shuffle-small: {LOOSE}}}"],
    ["`samplers`: those, weighted, under `run`", f"{{samplers: WeightedRandomSampler, {LOOSE}}}"],
    ["`distributed`: two ranks", f"{{distributed: {LOOSE}}}"],
    ["`lightning`, `hugging-face`, `timm`",
     f"{{lightning: {LOOSE}}}; {{hugging-face: {LOOSE}}}; {{timm: {LOOSE}}}"],
    ["`dense-rows`: rows of one file", "HDF5 {dense-rows: HDF5, against ext4}; "
     "`.npy` {dense-rows: mapped .npy, against ext4}"],
    ["`network`: under `run`", f"{{network: the same under `run`, {LOOSE}}}"],
    ["`in-order`: no shuffle", f"{{in-order: 2 workers, {STREAM}}} streaming"],
    ["`extents`: `--shuffle extents`, 10% in memory",
     f"{{extents: {LOOSE}}} loose files; {{extents: {STREAM}}} streaming; "
     "{extents: against WebDataset} WebDataset"],
    ["`extents-accuracy`: what that costs on Fashion-MNIST, over five seeds",
     "{extents-accuracy: accuracy lost with `--order shuffled`}"],
    ["`processor-time`: the daemon's, for a file from an SSD",
     "{processor-time: 117 KB}, and the idle daemon's " f"{{processor-time: 117 KB, {IDLE}}}; "
     "at 10 KB, {processor-time: 10 KB} and " f"{{processor-time: 10 KB, {IDLE}}}"]]

NODES: Table = [
    ["Four nodes", "Result"],
    ["`four-nodes`: copies of the image that the origin sends in three epochs",
     "{four-nodes: sent by the origin with no range cache, against the image}; "
     "with a range cache {four-nodes: the same with one}; "
     "and a quarter in memory {four-nodes: the same with a quarter in each node's memory}"],
    ["Speed if that cache is killed in the first epoch",
     "{four-nodes: speed when the cache is killed, against that}"],
    ["`throttled`: no cache; the origin accepts 400 requests a second",
     "{throttled: files a second, against that rate} that rate; the slowest node has "
     "{throttled: the slowest node against the fastest} the fastest's"]]

SIMULATED_NODES: Table = [
    ["Simulated", "Files a second", "Copies sent", "Refused", "Slowest node, against the mean"],
    *([label, *(f"{{many-nodes: {label}, {what}}}" for what in (
        "files a second", "sent by the origin", "requests refused",
        "the slowest against the mean"))]
      for nodes in (64, 512)
      for label in (f"{nodes} nodes alone", f"{nodes} nodes with a range cache"))]

PACKING: Table = [
    ["Case", "Result"],
    ["`pack-cold`: scattered on a hard disk", f"{{pack-cold: {STREAM}}} streaming; a bare "
     "stream and then `dd`, "
     "{pack-cold: the same for a bare stream, and then `dd` of as many bytes}"],
    ["`pack-many`: a tar of 2 million files", "{pack-many: against mksquashfs} mksquashfs; "
     "20 million take {pack-many: memory at 20 million}"],
    ["`first-byte`: mounting those", "{first-byte: from mount to first byte}"],
    ["`listing`: `os.walk`", "{listing: against squashfuse_ll} squashfuse; "
     f"{{listing: against {IDLE}}} the idle daemon"]]

NO_GAIN: Table = [
    ["Case", "Result", "Why"],
    ["`warm`: in RAM, only read", "{warm: against ext4} ext4; "
     f"{{warm: against squashfuse_ll}} squashfuse; {{warm: against {IDLE}}} the idle daemon",
     "Python before 3.14 sends an ioctl for each file"],
    ["`warm-decode`", "{warm-decode: against ext4} ext4", "Decoding hides that"],
    ["`fast-storage`: an SSD, decoded, a quarter in memory",
     f"{{fast-storage: {LOOSE}}} loose files; the idle daemon {{fast-storage: {IDLE}, {LOOSE}}}",
     "A miss still waits for the disk, which the idle daemon never reads, and also for FUSE"],
    ["`no-fuse-warm`", "{no-fuse-warm: decoding, against ext4} ext4; "
     "`import torch` takes {no-fuse-warm: the time of `import torch`}",
     "Each call that names a file costs 14 µs"],
    ["`unpredictable`: a quarter in memory", f"{{unpredictable: {LOOSE}}} loose files; "
     f"on the network {{network: the same in an order that cannot be found, {LOOSE}}}",
     "Only what is kept helps"],
    ["`s3-beyond`: a plain mount's first epoch, decoded",
     "{s3-beyond: against loose files warm in RAM} files in RAM; "
     "under `run` {s3-beyond: the same under `run`}",
     "The order is known only after {s3-beyond: time until the order is known}, and S3's model "
     "takes a third of the processors, by `perf`"]]

# By page, and by the name of the region in it.
TABLES = {
    "README.md": {"utilisation": UTILISATION, "speed": HEADLINES},
    "docs/performance.md": {
        "utilisation": UTILISATION, "paced": PACED, "fits": FITS, "beyond": BEYOND, "nodes": NODES,
        "simulated-nodes": SIMULATED_NODES, "packing": PACKING, "no-gain": NO_GAIN}}
