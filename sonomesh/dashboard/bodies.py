"""Reads a POST's JSON into a model, and refuses all else in one sentence."""

from contextlib import aclosing
from typing import TypeVar

from pydantic import BaseModel, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request

from protocol.toml_files import explain

Model = TypeVar("Model", bound=BaseModel)


async def read_body(request: Request, model: type[Model], most_bytes: int) -> Model:
    # No form can send this type, and no other site's script without asking first.
    if request.headers.get("content-type", "").partition(";")[0] != "application/json":
        raise HTTPException(415, "Send the change as application/json.")
    body = b""
    try:
        async with aclosing(request.stream()) as chunks:
            async for chunk in chunks:
                body += chunk
                if len(body) > most_bytes:
                    raise HTTPException(413, f"Keep a change to {most_bytes} bytes.")
        return model.model_validate_json(body)
    except ClientDisconnect:
        raise HTTPException(400) from None
    except ValidationError as error:
        raise HTTPException(422, f"The change is not valid: {explain(error)}") from None
