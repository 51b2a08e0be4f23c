"""Indexes that span the workers of a Dask cluster."""

from bitkin._utils.extras import require

require("distributed", "dask", "bitkin.distributed")

from bitkin.distributed.sharded import ShardedIndex  # noqa: E402
from bitkin.distributed.shards import ShardLostError  # noqa: E402

__all__ = ["ShardLostError", "ShardedIndex"]
