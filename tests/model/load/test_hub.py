"""Hugging Face downloads, with the hub's functions mocked."""

from unittest import mock

import numpy as np
import pytest
from huggingface_hub import errors

from systolix_model.load import hub
from systolix_model.load.arrays import StoredArray
from systolix_model.support.errors import SystolixError


@pytest.fixture
def mock_download(tmp_path):
    np.savez(tmp_path / "w.npz", weight=[1, 2])
    hub.download_file.cache_clear()
    with mock.patch("huggingface_hub.hf_hub_download", return_value=tmp_path / "w.npz") as download:
        yield download
    hub.download_file.cache_clear()


@pytest.mark.parametrize(
    ("text", "revision"), [("v1.0", "v1.0"), ("refs/pr/3", "refs/pr/3"), ("a%2Fb", "a/b")]
)
def test_revision_is_passed_to_download(mock_download, text, revision):
    assert StoredArray.from_text(f"hf:o/m@{text}/sub/w.npz:weight").read_array().tolist() == [1, 2]
    mock_download.assert_called_once_with("o/m", "sub/w.npz", revision=revision)


def test_default_file_is_model_safetensors(mock_download):
    assert StoredArray.from_text("hf:o/m:weight").key == "weight"
    mock_download.assert_called_once_with("o/m", "model.safetensors", revision=None)


def make_http_error(error_type, message="404 Client Error. (Request ID: 1)\n\nDetails"):
    return error_type(message, response=mock.Mock(headers={}))


def wrap_error(cause):
    error = errors.LocalEntryNotFoundError("An error happened")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (make_http_error(errors.GatedRepoError), "is gated.*HF_TOKEN"),
        (make_http_error(errors.RepositoryNotFoundError), "does not exist or is private"),
        (make_http_error(errors.RevisionNotFoundError), "the revision does not exist"),
        (errors.EntryNotFoundError("404"), "the file does not exist"),
        (wrap_error(errors.OfflineModeIsEnabled()), "unset HF_HUB_OFFLINE"),
        (wrap_error(ConnectionError("certificate verify failed")), "certificate verify failed"),
        (wrap_error(make_http_error(errors.HfHubHTTPError, "429\n\nRate limit")), "429 Rate limit"),
    ],
)
def test_download_error_states_cause(mock_download, error, message):
    mock_download.side_effect = error
    with pytest.raises(SystolixError, match=f"w.npz of o/m@v1 from Hugging Face: .*{message}"):
        StoredArray.from_text("hf:o/m@v1/w.npz")
