"""The parameters of each route. Any other is refused."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import UploadFile
from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_CHOICES = 128

_Count = Annotated[int, Field(ge=1, le=2**31)]
_Stop = Annotated[str, Field(min_length=1, max_length=256)]
_Ids = Annotated[list[int], Field(min_length=1)]
_Texts = Annotated[list[str], Field(min_length=1)]
_Label = Annotated[str | None, Field(description="The caller's own label. It changes no result.")]


class Parameters(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {name: value for name, value in given.items() if value is not None}
        return given


class StreamOptions(Parameters):
    include_usage: bool = False


class JsonSchema(Parameters):
    schema_: dict[str, Any] = Field(alias="schema")
    name: _Label = None
    description: _Label = None
    strict: bool = Field(True, description="The schema is enforced either way.")


class ResponseFormat(Parameters):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _has_its_schema(self) -> ResponseFormat:
        if (self.type == "json_schema") != bool(self.json_schema):
            raise ValueError("the type 'json_schema' and the field json_schema need each other")
        return self

    def enforced(self) -> dict[str, Any] | None:
        if self.json_schema:
            return self.json_schema.schema_
        return {"type": "object"} if self.type == "json_object" else None


class Generation(Parameters):
    model: str
    max_tokens: _Count | None = None
    min_tokens: int = Field(0, ge=0, le=2**31)
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, gt=0, le=1)
    top_k: int = Field(0, ge=0, le=2**31, description="0 keeps every token.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    stop: _Stop | Annotated[list[_Stop], Field(max_length=16)] = []
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    repetition_penalty: float = Field(1, ge=0.01, le=100)
    logit_bias: dict[
        Annotated[str, Field(pattern="^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]
    ] = Field({}, max_length=1024)
    response_format: ResponseFormat = ResponseFormat(type="text")
    stream: bool = False
    stream_options: StreamOptions | None = None
    user: _Label = None


class CompletionRequest(Generation):
    prompt: str | _Texts | _Ids | Annotated[list[_Ids], Field(min_length=1)]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: Literal[False] = False
    best_of: Literal[1] = 1


class TextPart(Parameters):
    type: Literal["text"]
    text: str


class Message(Parameters):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]
    name: str | None = None


class ChatRequest(Generation):
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: _Count | None = None
    logprobs: bool = False
    top_logprobs: int | None = Field(None, ge=0, le=20)
    store: Literal[False] = False


class EmbeddingRequest(Parameters):
    model: str
    input: str | _Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: _Count | None = None
    normalize: bool = True
    prompt_name: str | None = None
    truncate: bool = False
    user: _Label = None


class RerankRequest(Parameters):
    model: str
    query: str
    documents: _Texts
    top_n: _Count | None = None
    return_documents: bool = False
    truncate: bool = False


class TranslateRequest(Parameters):
    model: str
    input: str | _Texts
    source: str | None = Field(None, max_length=100)
    target: str | None = Field(None, max_length=100)
    beam_size: int | None = Field(None, ge=1, le=16)
    max_tokens: int | None = Field(None, ge=1, le=1024, description="For each sentence.")
    split_sentences: bool = False


class AudioRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    file: UploadFile
    model: str
    prompt: str | None = Field(None, max_length=4096)
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json"] = "json"
    temperature: float = Field(0, ge=0, le=1, description="0 rises until the text passes.")


class TranscriptionRequest(AudioRequest):
    language: str | None = Field(None, max_length=100)
    granularities: list[Literal["word", "segment"]] = Field([], alias="timestamp_granularities[]")
    stream: bool = False


class ErrorDetail(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: ErrorDetail
