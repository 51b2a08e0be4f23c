"""LangChain's standard suite, and what it leaves out."""

import pytest

standard = pytest.importorskip("langchain_tests.integration_tests")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.indexing import InMemoryRecordManager, index  # noqa: E402

from bitkin.langchain import BitkinVectorStore  # noqa: E402

VECTORS = {
    "owl": [1, 0],
    "owls": [1, 0.01],
    "hawk": [0.8, 0.6],
    "car": [-1, 0],
    "a hawk?": [1, 0.1],
}


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in "LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2":
        monkeypatch.setenv(name, "false")


class TestStandardSuite(standard.VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, docs_path):
        store = BitkinVectorStore(docs_path, self.get_embeddings())
        with store.collection:
            yield store


class Birds(Embeddings):
    def embed_query(self, text):
        return VECTORS[text]

    def embed_documents(self, texts):
        return list(map(self.embed_query, texts))


@pytest.fixture
def store(docs_path):
    documents = [Document(text, metadata={"n": n}) for n, text in enumerate(list(VECTORS)[:4])]
    store = BitkinVectorStore.from_documents(documents, Birds(), path=docs_path)
    with store.collection:
        yield store


def contents(documents):
    return [document.page_content for document in documents]


def test_marginal_relevance_passes_over_a_near_copy(store):
    assert contents(store.similarity_search("a hawk?", 2)) == ["owls", "owl"]
    options = {"k": 2, "filter": {"n": {"$lt": 3}}}
    retriever = store.as_retriever(search_type="mmr", search_kwargs=options)
    assert contents(retriever.invoke("a hawk?")) == ["owls", "hawk"]


def test_scores_words_and_filters(store):
    scores = [score for _, score in store.similarity_search_with_relevance_scores("owl")]
    assert scores == pytest.approx([1, 1, 0.8, 0], abs=1e-3)
    assert contents(store.similarity_search("a hawk?", 1, hybrid=True)) == ["hawk"]
    with pytest.raises(TypeError, match="fliter"):
        store.similarity_search("owl", fliter={"n": 1})
    with pytest.raises(ValueError, match="needs keys or a filter"):
        store.delete()
    store.delete(filter={"n": {"$lt": 3}})
    assert contents(store.similarity_search_by_vector([1, 0])) == ["car"]


def test_langchains_indexing(store):
    manager, options = InMemoryRecordManager("birds"), {"cleanup": "full", "key_encoder": "sha256"}
    index([Document("owl"), Document("car")], manager, store, **options)
    assert index([Document("owl")], manager, store, **options)["num_deleted"] == 1
    assert len(store.collection) == 5
