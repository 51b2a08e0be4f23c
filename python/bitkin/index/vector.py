"""The default index for embeddings."""

from bitkin._utils.checks import check_choice
from bitkin.index.approximate import ApproximateIndex
from bitkin.search.ivf.router import IvfRouter
from bitkin.storage.vectors import STORES


class VectorIndex(ApproximateIndex):
    """Fast search of dense vectors, with nothing to tune.

    It is an inverted file (IVF) over k-means centroids [1]_, whose lists hold binary codes of the
    residuals in the manner of RaBitQ [2]_. The best estimates are rescored on the stored rows. The
    index chooses what Faiss calls `nlist`, and each query decides its own `nprobe`.

    Parameters
    ----------
    metric : {"l2", "cosine", "ip"}, default="l2"
        "l2" is not squared, "cosine" is 1 - similarity, and "ip" is the negated inner product.
    recall : float, default=0.95
        The share of the true neighbours that searches find, on average. Each query searches on
        until its own results say that it has them. With 1, or under 2,000 rows, search is exact.
    store : {"float32", "float16", "int8"}, default="float32"
        How the rows are kept for rescoring. Distances are those of the rows as stored.
    random_state : int or None, default=0
        Seeds the training.

    Attributes
    ----------
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    See Also
    --------
    HashIndex : For sparse rows, rows of over 8,192 values, or a hasher of your choice.
    BinaryIndex : For rows that are binary codes already.

    References
    ----------
    .. [1] H. Jégou, M. Douze and C. Schmid, "Product quantization for nearest neighbor search",
       IEEE TPAMI, 2011.
    .. [2] J. Gao and C. Long, "RaBitQ: quantizing high-dimensional vectors with a theoretical error
       bound for approximate nearest neighbor search", SIGMOD, 2024.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> rows = np.random.default_rng(0).standard_normal((10_000, 16))
    >>> index = bitkin.VectorIndex("cosine")
    >>> ids = index.add(rows)
    >>> index.search(rows[:3], k=5).ids[:, 0]
    array([0, 1, 2])
    """

    __slots__ = ()
    kind = "VectorIndex"

    def __init__(
        self,
        metric: str = "l2",
        *,
        recall: float = 0.95,
        store: str = "float32",
        random_state: int | None = 0,
    ) -> None:
        router = IvfRouter(metric, random_state)
        super().__init__(router, check_choice("store", store, list(STORES)), recall)

    @property
    def metric(self) -> str:
        """The distance's name."""
        return self._state.data.layout.metric.name

    def __repr__(self) -> str:
        return f"<VectorIndex(metric={self.metric!r}, recall={self.recall}) of {len(self):,} rows>"
