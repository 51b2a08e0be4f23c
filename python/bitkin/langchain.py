"""A `Collection` as a LangChain vector store. It needs the extra `langchain`."""

import uuid
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import numpy as np

from bitkin._utils.checks import check_count, check_number
from bitkin._utils.extras import require
from bitkin.collection.collection import Collection
from bitkin.collection.results import Hit, Record
from bitkin.collection.where import Where
from bitkin.file.atomic import PathLike

require("langchain_core", "langchain", "the LangChain vector store")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

_RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda distance: 1 - distance,
    "l2": lambda distance: 1 - distance**2 / 2,  # the cosine, for vectors of length 1
    "ip": lambda distance: -distance,
}


class BitkinVectorStore(VectorStore):
    """LangChain's interface to a `Collection`.

    A document's id is its key, its metadata its fields, and its content its text. Searches take
    `filter`, which is the collection's `where`, and its `group_by` and `recall`. With
    `hybrid=True`, a search by a string also ranks by its words.

    Parameters
    ----------
    path : str or path-like
        The collection's folder.
    embedding : langchain_core.embeddings.Embeddings
    **settings : object
        The `metric`, `recall` and `store` of `Collection`.

    Attributes
    ----------
    collection : Collection

    Examples
    --------
    >>> from bitkin.langchain import BitkinVectorStore
    >>> from langchain_core.embeddings import DeterministicFakeEmbedding
    >>> store = BitkinVectorStore("docs.db", DeterministicFakeEmbedding(size=8))
    >>> _ = store.add_texts(["owls", "eagles"], [{"year": 2019}, {"year": 2024}])
    >>> [found.page_content for found in store.similarity_search("owls", filter={"year": 2024})]
    ['eagles']
    """

    def __init__(self, path: PathLike, embedding: Embeddings, **settings: Any) -> None:
        self.collection, self._embedding = Collection(path, **settings), embedding

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **arguments: Any,
    ) -> Self:
        store = cls(embedding=embedding, **arguments)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    def add_texts(  # type: ignore[override]
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
    ) -> list[str]:
        """One write. The texts are embedded `batch_size` at a time."""
        texts = list(texts)
        keys = [str(uuid.uuid4()) if id is None else id for id in ids or [None] * len(texts)]
        step = check_count("batch_size", batch_size or max(1, len(texts)))
        batches = (texts[first : first + step] for first in range(0, len(texts), step))
        vectors = [vector for batch in batches for vector in self._embedding.embed_documents(batch)]
        self.collection.upsert(keys, vectors, metadatas or None, texts)
        return keys

    def delete(self, ids: list[str] | None = None, *, filter: Where | None = None) -> bool:  # type: ignore[override]
        """With neither ids nor a filter it raises, where some stores would delete everything."""
        self.collection.remove(ids, filter)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        return [_document(record) for record in self.collection.get(list(ids)) if record]

    def _search(
        self, vector: list[float], k: int, filter: Where | None = None, **options: Any
    ) -> list[Hit]:
        return self.collection.search(vector, k, filter, **options)

    def similarity_search_with_score(
        self,
        query: str,
        k: int = 4,
        filter: Where | None = None,
        *,
        hybrid: bool = False,
        **options: Any,
    ) -> list[tuple[Document, float]]:
        """The scores are distances, so smaller is nearer."""
        vector = self._embedding.embed_query(query)
        hits = self._search(vector, k, filter, text=query if hybrid else None, **options)
        return [(_document(hit), hit.distance or 0.0) for hit in hits]

    def similarity_search(
        self, query: str, k: int = 4, filter: Where | None = None, **options: Any
    ) -> list[Document]:
        return [
            found for found, _ in self.similarity_search_with_score(query, k, filter, **options)
        ]

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **options: Any
    ) -> list[Document]:
        return list(map(_document, self._search(embedding, k, **options)))

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        relevance = _RELEVANCE[self.collection.metric]
        return lambda distance: min(1.0, max(0.0, relevance(distance)))

    def max_marginal_relevance_search(
        self,
        query: str,
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        *,
        hybrid: bool = False,
        **options: Any,
    ) -> list[Document]:
        vector, text = self._embedding.embed_query(query), query if hybrid else None
        return self.max_marginal_relevance_search_by_vector(
            vector, k, fetch_k, lambda_mult, text=text, **options
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **options: Any,
    ) -> list[Document]:
        """Of the nearest `fetch_k`, k that are near the query and unlike each other, by cosine."""
        if not 0 <= check_number("lambda_mult", lambda_mult) <= 1:
            raise ValueError(f"lambda_mult must be from 0 to 1, not {lambda_mult}")
        hits = self._search(embedding, max(k, fetch_k), **options)
        # Another writer may have removed a hit since.
        records = self.collection.get([hit.key for hit in hits])
        hits = [hit for hit, record in zip(hits, records, strict=True) if record]
        vectors = [record.vector for record in records if record]
        chosen = maximal_marginal_relevance(
            np.array(embedding, np.float32), vectors, lambda_mult, k
        )
        return [_document(hits[place]) for place in chosen]


def _document(record: Hit | Record) -> Document:
    return Document(id=record.key, page_content=record.text or "", metadata=record.fields)
