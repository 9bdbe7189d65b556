"""The parameters of a URL, checked."""

from typing import Self

from pydantic import BaseModel, ConfigDict, ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import Request

from protocol.toml_files import explain


class Query(BaseModel):
    """An unknown parameter is refused, since a misspelt filter would let everything through."""

    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def of(cls, request: Request) -> Self:
        given = dict(request.query_params)
        if unknown := given.keys() - {"token", *cls.model_fields}:
            known = ", ".join(cls.model_fields)
            raise HTTPException(422, f"There is no parameter {min(unknown)!r}: give {known}.")
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise HTTPException(422, f"The query is not valid: {explain(error)}") from None
