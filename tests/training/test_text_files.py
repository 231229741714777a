import os
from pathlib import Path

import pytest

from tests.training.stand_ins import shop
from toolrail import Component, FunctionTool, Registry
from toolrail.training import ModelCall, TextFileError, load_texts, save_texts

VERSION_1 = Path(__file__).with_name("texts_version_1.json").read_text(encoding="utf-8")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "texts.json"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_version_1_loads_however_it_was_saved_and_saves_the_same(path, encoding, newline):
    path.write_text(VERSION_1, encoding=encoding, newline=newline)
    registry = shop()
    load_texts(registry, path)
    assert registry.get("op_a").description == "Track a parcel.\nAuch für Päckchen: 小包."
    assert registry.get("op_a").json_schema()["properties"]["number"]["description"] == "The parcel's number."
    save_texts(registry, path)
    assert path.read_bytes() == VERSION_1.encode()


def test_a_component_loads_into_a_fresh_one(path):
    trained_tools, fresh_tools = shop(), shop()
    trained, fresh = ModelCall(print, "Old.", trained_tools), ModelCall(print, "Old.", fresh_tools)
    trained.prompt.data = "New \ud800."
    trained_tools.get("op_b").describe("Refund.")
    save_texts(trained, path)
    load_texts(fresh, path)
    assert (fresh.prompt.data, fresh_tools.get("op_b").description) == ("New \ud800.", "Refund.")


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("op_b.number", "op_b.id", r"no text for 'tool:op_b.number'; and .* no place for its 'tool:op_b.id'"),
        ('"version": 1', '"version": 2', "version 2"),
        ("toolrail-texts", "other", "not a file of trained text"),
        ('"Refund an order."', "3", "string for 'tool:op_b'"),
        ("op_b.number", "op_b", "'tool:op_b' twice"),
        ('"texts":', '"text":', 'must have "texts"'),
        ("\n}", "", "line"),
    ],
)
def test_a_file_that_does_not_fit_changes_nothing(path, old, new, reason):
    path.write_text(VERSION_1.replace(old, new), encoding="utf-8")
    registry = shop()
    with pytest.raises(TextFileError, match=reason):
        load_texts(registry, path)
    assert registry.get("op_a").description == shop().get("op_a").description


def test_a_failed_save_keeps_the_old_file(path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    path.write_text("old")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="space"):
        save_texts(shop(), path)
    assert list(path.parent.iterdir()) == [path] and path.read_text() == "old"


def test_a_tool_and_one_made_from_it_each_get_their_own_text(path):
    def make():
        box, tool = Component(), FunctionTool(lambda: 0, name="f")
        box.registry, box.tool = Registry(), tool
        box.registry.wrap(tool, timeout=5)
        return box

    trained, fresh = make(), make()
    trained.tool.description.data = "First."
    trained.registry.get("f").describe("Second.")
    save_texts(trained, path)
    load_texts(fresh, path)
    assert (fresh.tool.description.data, fresh.registry.get("f").description) == ("First.", "Second.")
