"""The FastAPI application."""

from importlib.metadata import version
from typing import Any

from fastapi import APIRouter, Depends, FastAPI
from fastapi_offline import FastAPIOffline

from optbench.api import errors
from optbench.api.dependencies import note_caller
from optbench.api.routes import admin, bundles, events, exports, jobs, probes, results, team
from optbench.api.turns import IN_TURN, Turns
from optbench.api.web.site import mount_pages
from optbench.results.jobs import ErrorDocument
from optbench.service import Service
from optbench.spec.job import JobSpec, MoreSeeds


def create_app(service: Service) -> FastAPI:
    app = FastAPIOffline(
        title="optbench",
        summary="Fast, fair comparisons of optimizers.",
        version=version("optbench"),
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.turns = service, Turns()
    app.state.lookout = events.Lookout(service)
    errors.install(app)
    problem = {errors.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ErrorDocumentBody"}}}
    refusal = {"description": "What was wrong, and the mend.", "content": problem}
    v1 = APIRouter(
        prefix="/v1",
        dependencies=[Depends(note_caller), IN_TURN],
        responses={"default": refusal},
    )
    for routes in (jobs, bundles, events, results, exports, team, admin):
        v1.include_router(routes.router)
    app.include_router(v1)
    app.include_router(probes.router)
    mount_pages(app)
    _describe_bodies(app)
    return app


def _describe_bodies(app: FastAPI) -> None:
    """Add the schemas of the bodies that we read and write ourselves, which FastAPI never sees."""
    generate = app.openapi

    def openapi() -> dict[str, Any]:
        document = generate()
        schemas = document["components"]["schemas"]
        for model in (JobSpec, MoreSeeds, ErrorDocument):
            schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
            schemas.update(schema.pop("$defs", {}) | {f"{model.__name__}Body": schema})
        return document

    app.openapi = openapi  # type: ignore[method-assign]
