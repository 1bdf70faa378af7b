"""The HTTP service."""

import argparse
from typing import Annotated

import uvicorn
from fastapi import Body, FastAPI

from .model import Model


def create_app(model: Model) -> FastAPI:
    """Return the web application that serves this model."""
    app = FastAPI(title="embedder")

    @app.post("/embed")
    def embed(texts: Annotated[list[str], Body(min_length=1, max_length=64)]) -> list[list[float]]:
        return model.embed(texts).tolist()

    @app.get("/health")
    def health() -> dict[str, str]:
        return {"provider": model.session.get_providers()[0]}

    return app


def main() -> None:
    """Load the model, and serve it until the process is stopped."""
    parser = argparse.ArgumentParser(description="Turn sentences into vectors, over HTTP.")
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=8000)
    options = parser.parse_args()
    uvicorn.run(create_app(Model()), host=options.host, port=options.port)
