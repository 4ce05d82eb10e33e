"""usage: torchrun ... -m bench.torch_side.node JOBS

One rank of a job on several nodes. JOBS is a JSON file with the job of each rank.
"""

import json
import sys
import warnings
from pathlib import Path

import torch

from ..job import Job
from .loader import train

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    torch.distributed.init_process_group("gloo")
    torch.distributed.barrier()
    train(Job(**json.loads(Path(sys.argv[1]).read_text())[torch.distributed.get_rank()]))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
