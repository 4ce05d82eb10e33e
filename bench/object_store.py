"""The object store model: a real S3 server behind a proxy that delays each request."""

import os
from contextlib import ExitStack
from pathlib import Path

from .datasets import Dataset
from .proxy import Proxy
from .s3_server import BUCKET, s3_server
from .system import need_tool
from .workspace import Packer, Workspace

DELAY_SECONDS = 0.03


class ObjectStore:
    def __init__(self, workspace: Workspace, cleanup: ExitStack) -> None:
        need_tool("weed", "conda-forge's seaweedfs, and put it on PATH")
        self._workspace = workspace
        self._server = cleanup.enter_context(s3_server(workspace.new_folder()))
        self._uploaded: set[str] = set()
        self.proxy = cleanup.enter_context(Proxy(self._server.port, DELAY_SECONDS))
        self.environment = {**self._server.environment(self.proxy.url), "no_proxy": "127.0.0.1"}

    def upload(self, dataset: Dataset, packer: Packer | None) -> str:
        """Gives BUCKET/KEY of the image, or of the folder that holds the loose objects."""
        folder = f"{dataset.name}.{packer.name if packer else 'loose'}".replace(" ", "_")
        key = f"{folder}/image" if packer else folder
        if key not in self._uploaded:
            with self._workspace.opened(dataset, packer) as source:
                for file in filter(Path.is_file, [source, *sorted(source.rglob("*"))]):
                    self._server.upload(file, str(key / file.relative_to(source)))
            os.sync()  # or the server's files would be written back on the clock
            self._uploaded.add(key)
        return f"{BUCKET}/{key}"
