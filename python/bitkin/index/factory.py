"""Making an index: opening a saved one, or choosing the kind that suits some rows."""

from dataclasses import replace
from typing import Any

from bitkin._utils.matrices import is_sparse
from bitkin.file import archive
from bitkin.file.atomic import PathLike
from bitkin.file.source import Source
from bitkin.index.binary import ApproximateBinaryIndex, BinaryIndex
from bitkin.index.hashed import HashIndex
from bitkin.index.lsh import LSHIndex
from bitkin.index.text import TextIndex
from bitkin.index.vector import VectorIndex
from bitkin.search.ivf.router import MAX_FEATURES, IvfRouter
from bitkin.storage.dataset import State

type AnyIndex = VectorIndex | BinaryIndex | HashIndex | LSHIndex | TextIndex

KINDS: dict[str, Any] = {
    cls.kind: cls for cls in (BinaryIndex, HashIndex, LSHIndex, TextIndex, VectorIndex)
}
RANDOM_BITS = 256
MAX_RANDOM_WEIGHTS = 1 << 24  # hashed text can have millions of features


def load(path: PathLike, mmap: bool = False, **own_code: Any) -> AnyIndex:
    """Open an index that `save` wrote, in this or any earlier release.

    Parameters
    ----------
    path : str or path-like
    mmap : bool, default=False
        Leave the rows in the file, for the system to page in. The index can still be changed and
        saved, even over that file.
    **own_code : object
        Files hold no code. An index built on your own hasher class, kernel function or PyTorch
        module needs it handed back, as `hasher=`, `kernel=` or `module=`.

    Returns
    -------
    VectorIndex, BinaryIndex, HashIndex, LSHIndex or TextIndex

    Raises
    ------
    CorruptIndexError
        If the file is damaged. Every checksum is verified, with or without `mmap`.

    Examples
    --------
    >>> import bitkin
    >>> bitkin.VectorIndex("cosine").save("empty.bitkin")
    >>> bitkin.load("empty.bitkin")
    <VectorIndex(metric='cosine', recall=0.95) of 0 rows>
    """
    with archive.reading(path, mmap, own_code) as saved:
        index = restored(saved)
    index._source = Source.of(path, saved["fingerprint"])
    return index


def restored(saved: dict[str, Any]) -> AnyIndex:
    if saved["kind"] == "ShardedIndex":
        raise archive.CannotLoad("open its folder with bitkin.distributed.ShardedIndex.load")
    if saved["kind"] == "Collection":
        raise archive.CannotLoad("open its folder with bitkin.Collection")
    cls = KINDS[saved["kind"]]
    has_lists = cls is BinaryIndex and saved.get("model")
    index: AnyIndex = object.__new__(ApproximateBinaryIndex if has_lists else cls)
    index.__setstate__(saved)
    return index


def index_for(
    X: Any, metric: str, recall: float, store: str = "float32", random_state: int | None = 0
) -> VectorIndex | HashIndex:
    """An empty index that suits these rows. Sparse rows stay sparse."""
    if not is_sparse(X) and X.shape[-1] <= MAX_FEATURES:
        return VectorIndex(metric, recall=recall, store=store, random_state=random_state)
    from bitkin.hashers import SimHash

    n_bits = 1 if recall == 1 else max(1, min(RANDOM_BITS, MAX_RANDOM_WEIGHTS // X.shape[-1]))
    return HashIndex(SimHash(n_bits, random_state=random_state), metric, recall=recall, store=store)


def graph_index_for(
    X: Any, metric: str, recall: float, k: int, random_state: int | None
) -> VectorIndex | HashIndex:
    """An empty index that will serve about one query a row, at this k."""
    index = index_for(X, metric, recall, random_state=random_state)
    data, model = index.state
    if isinstance(model.router, IvfRouter):
        router = replace(model.router, fast_build=True)
        index._start(State(data, model._replace(router=router, tuned_k=k)))
    return index
