"""The BERTopic recipe, with the real BERTopic."""

import copy
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from tests.pages import ROOT, run_page

# Without umap-learn, which the saved model must not need.
LOAD_AND_TRANSFORM = """
import sys
sys.modules["umap"] = None
import numpy as np
from bertopic import BERTopic
model, embeddings = BERTopic.load("model"), np.load("embeddings.npy")
np.save("topics.npy", model.transform([""] * len(embeddings), embeddings)[0])
"""


@pytest.fixture(scope="module")
def recipe(tmp_path_factory):
    return SimpleNamespace(**run_page(ROOT / "docs/bertopic.md", tmp_path_factory.mktemp("page")))


def test_topics_are_the_subjects(recipe):
    assert adjusted_rand_score(recipe.subjects, np.r_[recipe.topics, recipe.new_topics]) > 0.98
    assert np.array_equal(recipe.strengths, recipe.topic_model.hdbscan_model.probabilities_)
    for topic, word in enumerate(["chess", "comet", "bread", "sail"]):  # the largest first
        assert recipe.topic_model.get_topic(topic)[0][0] == word


def test_transform_in_a_new_process(recipe, tmp_path):
    recipe.topic_model.save(str(tmp_path / "model"), serialization="pickle")
    np.save(tmp_path / "embeddings.npy", recipe.embeddings)
    subprocess.run([sys.executable, "-c", LOAD_AND_TRANSFORM], cwd=tmp_path, check=True)
    assert np.array_equal(np.load(tmp_path / "topics.npy"), np.r_[recipe.topics, recipe.new_topics])


def test_probabilities_follow_the_topics_numbers(recipe):
    mappings = recipe.loaded.topic_mapper_.get_mappings()
    assert any(cluster != topic for cluster, topic in mappings.items())
    assert recipe.probabilities.shape == (100, 4)
    assert np.array_equal(recipe.probabilities.argmax(axis=1), recipe.new_topics)
    assert recipe.probabilities.sum(axis=1).max() <= 1 + 1e-5


def test_probabilities_of_merged_topics_add_up(recipe):
    model = copy.deepcopy(recipe.topic_model)
    model.merge_topics(recipe.documents[:600], [2, 3])
    merged = recipe.topic_probabilities(model, recipe.embeddings[600:])
    assert merged.shape == (100, 3)
    assert merged.sum(axis=1) == pytest.approx(recipe.probabilities.sum(axis=1))
    new_topics, _ = model.transform(recipe.documents[600:], recipe.embeddings[600:])
    assert np.array_equal(merged.argmax(axis=1), new_topics)


def test_probabilities_reduce_outliers(recipe):
    model, documents = copy.deepcopy(recipe.topic_model), recipe.documents[600:]
    model.topic_sizes_[-1] = 0  # BERTopic refuses if the fit had no outlier
    settled = model.reduce_outliers(
        documents, [-1] * 100, strategy="probabilities", probabilities=recipe.probabilities
    )
    assert np.array_equal(settled, recipe.new_topics)


def test_guidance_by_a_few_labels(recipe):
    """BERTopic hands `y` to both estimators."""
    model, known = copy.deepcopy(recipe.topic_model), np.arange(len(recipe.subjects)) < 100
    y = np.where(known, recipe.subjects, -1)
    topics, _ = model.fit_transform(recipe.documents, recipe.embeddings, y=y)
    assert adjusted_rand_score(recipe.subjects, topics) > 0.98
