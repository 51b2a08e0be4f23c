"""The indexes whose searches can also be given a fixed number of candidates."""

from bitkin.arguments import check_count
from bitkin.index.approximate import ApproximateIndex, Options
from bitkin.index.filters import IdsLike
from bitkin.index.results import Neighbors
from bitkin.matrices import MatrixLike
from bitkin.storage.table import MAX_ROWS


class CandidateIndex(ApproximateIndex):
    """An approximate index whose rows come in an order that a search may cut short."""

    __slots__ = ()

    def search(
        self,
        Q: MatrixLike,
        k: int = 10,
        *,
        allow: IdsLike = None,
        deny: IdsLike = None,
        n_threads: int | None = None,
        recall: float | None = None,
        candidates: int | None = None,
    ) -> Neighbors:
        """Each query's min(k, eligible rows) nearest rows, ordered by (distance, id).

        Parameters
        ----------
        Q, k, allow, deny, n_threads, recall
            As for `VectorIndex.search`.
        candidates : int, optional
            Rescore exactly so many rows, at least k, in code order or probe order. Without it,
            each query rescores as many as its recall needs.

        Returns
        -------
        Neighbors

        Examples
        --------
        >>> import bitkin, numpy as np
        >>> rows, index = np.random.default_rng(0).random((1000, 8)), bitkin.LSHIndex()
        >>> _ = index.add(rows)
        >>> index.search(rows[7], k=1, candidates=100).ids.tolist()
        [7]
        """
        options = self._options(recall)
        if candidates is not None:
            if options:
                raise ValueError("candidates fixes the work, so it cannot go with recall; give one")
            options = Options(candidates=min(check_count("candidates", candidates), MAX_ROWS))
        return self._nearest(Q, k, allow, deny, n_threads, options)
