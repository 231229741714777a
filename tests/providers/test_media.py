"""Images and files as results."""

import base64
import io

import pytest
from PIL import Image

from tests.providers.dialects import DIALECTS, calls
from tests.providers.sdks import check_types
from tests.providers.shop import PDF, PNG, shop
from toolrail import Executor, Media


def messages(dialect, value, model=None):
    executor = Executor(shop(lambda: value, name="fetch"))
    reply = dialect.reply(calls(("fetch", {}), ("nope", {})))
    turn = executor.answer_sync(dialect.name, {**reply, "modelVersion": model} if model else reply)
    check_types(dialect.name, turn.messages, executor.tools(dialect.name))
    return turn.messages


def holds(sent, media):
    return base64.b64encode(media.data).decode() in repr(sent) or repr(media.data) in repr(sent)


def test_images_and_pdfs_reach_the_model(dialect):
    sent = messages(dialect, [PNG, PDF])
    assert holds(sent, PNG)
    assert holds(sent, PDF) == (dialect.name != "ollama")


@pytest.mark.parametrize("provider", ["openai-chat", "ollama"])
def test_media_follow_all_the_answers_where_a_result_is_only_text(provider):
    assert [m["role"] for m in messages(DIALECTS[provider], PNG)] == ["assistant", "tool", "tool", "user"]


def test_gemini_takes_media_inside_the_response_only_from_version_3():
    new, old = (
        messages(DIALECTS["gemini"], PNG, model)[-1]["parts"] for model in ("gemini-3-pro", "gemini-2.5-pro")
    )
    assert holds(new[0], PNG)
    assert [next(iter(part)) for part in old] == [
        "functionResponse",
        "functionResponse",
        "text",
        "inlineData",
    ]


@pytest.mark.parametrize(
    ("media", "stand_in"),
    [
        (Media(b"PK", "application/zip", "a.zip"), "a.zip (application/zip, 2 bytes) is not shown"),
        (Media(bytes(16_000_000), "image/png"), "takes at most"),
        (Media("\ufeffZoë\r\n".encode(), "text/plain; charset=utf-8", "a.txt"), "Contents of a.txt:\\nZoë"),
    ],
    ids=["type", "size", "text"],
)
def test_what_an_api_cannot_show_gets_a_stand_in(dialect, media, stand_in):
    sent = repr(messages(dialect, media))
    assert stand_in in sent
    assert len(sent) < 2_000


def test_bedrock_takes_five_documents_with_distinct_names():
    blocks = messages(DIALECTS["bedrock"], [PDF] * 6)[-1]["content"][0]["toolResult"]["content"]
    assert len({block["document"]["name"] for block in blocks[1:]}) == 5
    assert "no more files" in blocks[0]["text"]


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("png", {}),
        ("gif", {}),
        ("jpeg", {}),
        ("jpeg", {"progressive": True}),
        ("webp", {}),
        ("webp", {"lossless": True}),
        ("webp", {"exif": b"Exif\0\0II*\0"}),
    ],
)
def test_an_image_with_a_side_over_8000_pixels_is_not_sent(provider, format, options):
    for size in (8_000, 2), (8_001, 2), (2, 8_001):
        Image.new("RGB", size).save(file := io.BytesIO(), format, **options)
        media = Media(file.getvalue(), f"image/{format}")
        sent = messages(DIALECTS[provider], media)
        assert holds(sent, media) == (max(size) == 8_000)
        assert holds(sent, media) != ("8,000 pixels" in repr(sent))
