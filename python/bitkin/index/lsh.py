"""p-stable locality-sensitive hashing, for any l_p distance."""

from typing import cast

from bitkin._utils.checks import check_count
from bitkin.index.approximate import ApproximateIndex
from bitkin.search.pstable.router import Prediction, PStableRouter
from bitkin.search.router import Scope


class LSHIndex(ApproximateIndex):
    """Hash tables keyed on h(x) = floor((a.x + b) / width), with rescoring by the l_p distance.

    The vectors `a` are p-stable [1]_: Gaussian for p=2, and Cauchy for p=1. A query probes buckets
    in order of how near it lies to their walls [2]_, until it has its `recall`. A short code of
    about four bits a feature rules out most rows of those buckets before they are rescored.
    Settings left as None are chosen by a model of the data's distances [3]_, and chosen again as
    the rows double.

    Parameters
    ----------
    p : float, default=2.0
        The distance's power, above 0 and at most 2.
    recall : float, default=0.9
        The share of the true neighbours that searches find, on average. With 1, search is exact.
    n_tables : int, optional
        From 1 to 1,024; by default 16. Each takes 12 bytes a row.
    n_hashes : int, optional
        The functions that make up each table's key, from 1 to 32.
    width : float, optional
        Of a bucket, in the units of the rows.
    random_state : int or None, default=0
        Seeds the hash functions.

    Attributes
    ----------
    metadata : dict
        Your own notes, which are saved with the index as JSON.

    See Also
    --------
    VectorIndex : Much faster for p=2.

    References
    ----------
    .. [1] M. Datar, N. Immorlica, P. Indyk and V. Mirrokni, "Locality-sensitive hashing scheme
       based on p-stable distributions", SoCG, 2004.
    .. [2] Q. Lv, W. Josephson, Z. Wang, M. Charikar and K. Li, "Multi-probe LSH", VLDB, 2007.
    .. [3] W. Dong, Z. Wang, W. Josephson, M. Charikar and K. Li, "Modeling LSH for performance
       tuning", CIKM, 2008.

    Examples
    --------
    >>> import bitkin, numpy as np
    >>> rows, index = np.random.default_rng(0).random((1000, 8)), bitkin.LSHIndex(p=1)
    >>> _ = index.add(rows)
    >>> index.search(rows[7], k=1).ids.tolist()
    [7]
    """

    __slots__ = ()
    kind = "LSHIndex"

    def __init__(
        self,
        p: float = 2.0,
        *,
        recall: float = 0.9,
        n_tables: int | None = None,
        n_hashes: int | None = None,
        width: float | None = None,
        random_state: int | None = 0,
    ) -> None:
        router = PStableRouter(p, (n_tables, n_hashes, width), random_state)
        super().__init__(router, "float32", recall)

    @property
    def _router(self) -> PStableRouter:
        return cast(PStableRouter, self._state.model.router)

    @property
    def p(self) -> float:
        """The distance's power."""
        return self._router.p

    @property
    def n_tables(self) -> int | None:
        """As given, or as the index chose it. None until it has."""
        return (self._router.settings or self._router.given)[0]

    @property
    def n_hashes(self) -> int | None:
        """As given, or as the index chose it. None until it has."""
        return (self._router.settings or self._router.given)[1]

    @property
    def width(self) -> float | None:
        """As given, or as the index chose it. None until it has."""
        return (self._router.settings or self._router.given)[2]

    def predict(self, k: int = 10) -> Prediction:
        """The recall and cost of a typical query, as the model of distances predicts them.

        Parameters
        ----------
        k : int, default=10

        Returns
        -------
        Prediction
            Both fields are 1 where the index searches exactly.

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> index = bitkin.LSHIndex()
        >>> _ = index.add(np.random.default_rng(0).random((20_000, 8)))
        >>> index.predict().share_scanned < 0.5
        True
        """
        (data, model), k = self._state, check_count("k", k)
        if not (data.n_rows and model.searcher(Scope.whole(data), k, model.recall).params):
            return Prediction(1.0, 1.0)
        n_probes = round(model.calibration.point(k, model.recall).probes)
        return cast(PStableRouter, model.router).predict(n_probes, k)

    def __repr__(self) -> str:
        return f"<LSHIndex(p={self.p}) of {len(self):,} rows>"
