"""The fields of requests and replies. Names are LibreTranslate's."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field
from pydantic_core import from_json


def _from_form(value: Any) -> Any:
    """A form can only hold an object as JSON text."""
    return from_json(value) if isinstance(value, str) else value


class Fields(BaseModel):
    api_key: str | None = Field(None, description="Needed if the server has keys")


class Choices(Fields):
    source: str = Field(max_length=35, description="A language code, or `auto`", examples=["en"])
    target: str = Field(max_length=35, description="A language code", examples=["de"])
    glossary: Annotated[dict[str, str] | None, BeforeValidator(_from_form)] = Field(
        None, description="Source terms and the translations that they must get", examples=[{"cart": "Warenkorb"}]
    )
    beam: int | None = Field(None, ge=1, description="1 is greedy search. The default is the model's", examples=[4])
    warnings: bool = Field(False, description="Add `warnings` to the reply")


class TranslateFields(Choices):
    q: str | list[str] = Field(description="A text, or in JSON a list of them", examples=["Empty the cart."])
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, description="Most other translations to give for each plain text")


class FileFields(Choices):
    file: Any = Field(json_schema_extra={"type": "string", "format": "binary"})


class DetectFields(Fields):
    q: str = Field(examples=["Guten Morgen, wie geht es dir?"])


class Detected(BaseModel):
    confidence: float = Field(ge=0, le=100)
    language: str


class Translated(BaseModel):
    """Each field is a list, with an entry for each text, if `q` was."""

    translatedText: str | list[str]
    detectedLanguage: Detected | list[Detected] | None = Field(None, description="If `source` was `auto`")
    alternatives: list[str] | list[list[str]] | None = Field(None, description="If asked for")
    warnings: list[str] | list[list[str]] | None = Field(None, description="If asked for")


class TranslatedFile(BaseModel):
    translatedFileUrl: str
    warnings: list[str] | None = Field(None, description="If asked for")


class Language(BaseModel):
    code: str
    name: str
    targets: list[str]


class Error(BaseModel):
    error: str


def operation(fields: type[Fields], reply: Any) -> dict[str, Any]:
    """A route's OpenAPI description. FastAPI cannot derive it, as the fields may come in any of several ways."""
    kinds = ["application/json", "application/x-www-form-urlencoded"]
    schema = {"schema": fields.model_json_schema()}
    errors = {
        400: "A bad or missing field or key, or a field past its limit",
        403: "A wrong key, or a page of a site that is not allowed",
        413: "The body is too large",
        429: "The queue is full",
    }
    return {
        "responses": {
            200: {"model": reply},
            **{status: {"model": Error, "description": cause} for status, cause in errors.items()},
        },
        "openapi_extra": {
            "requestBody": {
                "content": dict.fromkeys(["multipart/form-data"] if fields is FileFields else kinds, schema)
            }
        },
    }
