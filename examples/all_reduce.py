"""Adds up a number from each member of a gang, with PyTorch.

spadger run --gang 4 python3 examples/all_reduce.py ::: 10
"""

import sys

import torch
import torch.distributed as dist

# It reads RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT, which Spadger sets.
dist.init_process_group("gloo")
total = torch.tensor([int(sys.argv[1]) + dist.get_rank()])
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the sum is {total.item()}")
dist.destroy_process_group()
