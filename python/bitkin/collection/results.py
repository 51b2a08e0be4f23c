"""What a collection returns."""

from typing import Any, NamedTuple

from bitkin._utils.matrices import Array


class Hit(NamedTuple):
    """A record that `Collection.search` found.

    Attributes
    ----------
    key : str
    distance : float or None
        From the query's vector, under the collection's metric. None if the query had no vector.
    fields : dict
    text : str or None

    Examples
    --------
    >>> import bitkin
    >>> with bitkin.Collection("docs.db", "l2") as docs:
    ...     docs.upsert(["a"], [[3.0, 4.0]], [{"year": 2020}])
    ...     docs.search([0.0, 0.0])
    [Hit(key='a', distance=5.0, fields={'year': 2020}, text=None)]
    """

    key: str
    distance: float | None
    fields: dict[str, Any]
    text: str | None


class Record(NamedTuple):
    """A record as `Collection.get` gives it.

    Attributes
    ----------
    key : str
    vector : ndarray of shape (n_features,)
        As it was given, in float32. The stores "float16" and "int8" round it, and under cosine
        bring it to length 1.
    fields : dict
    text : str or None

    Examples
    --------
    >>> import bitkin
    >>> with bitkin.Collection("docs.db") as docs:
    ...     docs.upsert(["a"], [[3.0, 4.0]], texts=["a note"])
    ...     docs.get("a")
    Record(key='a', vector=array([3., 4.], dtype=float32), fields={}, text='a note')
    """

    key: str
    vector: Array
    fields: dict[str, Any]
    text: str | None
