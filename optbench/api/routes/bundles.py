"""Code that travels with a job. The API stores it and never imports it."""

from collections.abc import AsyncGenerator
from dataclasses import replace
from typing import Annotated, cast

import anyio
from fastapi import APIRouter, Path, Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from optbench.api.dependencies import TheCaller, TheService, body_within
from optbench.bundles.bundle import MOST_FILES, Bundle
from optbench.results.catalog import SentBundle
from optbench.spec.catalog.plugins import BUNDLE_ID
from optbench.spec.errors import SpecError
from optbench.spec.limits import Limits
from optbench.store import bundles

router = APIRouter(tags=["bundles"])

POLL_SECONDS = 0.05

_FILES = {"type": "array", "items": {"type": "string", "format": "binary"}}
_FORM = {"type": "object", "properties": {"plugin": _FILES, "file": _FILES}}
_BODY = {"required": True, "content": {"multipart/form-data": {"schema": _FORM}}}
_MEND = "send a form with a `plugin` or a `file` part for each file, as `curl -F plugin=@mine.py`"


@router.post("/bundles", status_code=201, openapi_extra={"requestBody": _BODY})
async def send_bundle(request: Request, caller: TheCaller, service: TheService) -> SentBundle:
    """Store code, and wait for a worker to load it. A job then names it as its `bundle`."""
    caller.require_code_right()
    bundle = await _received(request, service.settings)
    await run_in_threadpool(bundles.add_bundle, service.db, service.artifacts, caller.name, bundle)
    while (found := await run_in_threadpool(bundles.inspection_of, service.db, bundle.id)) is None:
        await anyio.sleep(POLL_SECONDS)
    for name in (*bundle.plugins, bundles.WHOLE_BUNDLE):
        if why := found.broken.get(name.rpartition("/")[2]):
            raise SpecError("", f"The plugin {name} did not load:\n{why}")
    return SentBundle(id=bundle.id, files=sorted(bundle.files), offers=found.names)


@router.get("/bundles/{bundle_id}", response_class=Response)
def get_bundle(
    bundle_id: Annotated[str, Path(pattern=BUNDLE_ID)], caller: TheCaller, service: TheService
) -> Response:
    """Exactly the files that a job trained, as a zip. For tokens that may send code."""
    caller.require_code_right()
    archive = bundles.fetch_bundle(service.artifacts, bundle_id).zipped()
    name = {"Content-Disposition": f'attachment; filename="bundle-{bundle_id}.zip"'}
    return Response(archive, media_type="application/zip", headers=name)


async def _received(request: Request, limits: Limits) -> Bundle:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        raise SpecError("", _MEND)
    body = cast(AsyncGenerator[bytes], body_within(request, limits, "max_bundle_bytes"))
    try:
        form = await MultiPartParser(request.headers, body, max_files=MOST_FILES + 1).parse()
    except MultiPartException as error:
        raise SpecError("", f"{error.message.rstrip('.')}; {_MEND}") from None
    try:
        files, plugins, left_behind = {}, [], frozenset[str]()
        for role, part in form.multi_items():
            if role not in ("plugin", "file", "left_behind") or not isinstance(part, UploadFile):
                raise SpecError("", _MEND)
            if role == "left_behind":
                left_behind = frozenset((await part.read()).decode(errors="replace").split())
                continue
            files[name := part.filename or ""] = await part.read()
            plugins += [name] * (role == "plugin")
    finally:
        await form.close()
    return replace(await run_in_threadpool(Bundle.of, files, plugins), left_behind=left_behind)
