"""The short way to the reward routes answers as FastAPI's own way does."""

import asyncio

import httpx
import pytest

from sqlverdict.server.app import create_app
from sqlverdict.server.direct import DirectRoutes
from sqlverdict.service import Service
from sqlverdict.settings import ServerSettings

TASK = {"db_id": "shop", "gold_sql": "SELECT 1"}
KEY = {"Authorization": "Bearer secret"}
BODIES = {
    "/reward": {"items": [TASK | {"sql": "SELECT 1"}]},
    "/execute": {"db_id": "shop", "sql": "SELECT 1"},
    "/openrlhf": {"query": ["q SELECT 1"], "prompts": ["q "], "labels": [TASK]},
    "/slime": {"response": "SELECT 1", "label": TASK},
    "/verify": {"response": {"output": []}, **TASK},
    "/seed_session": {},
}


async def replies(app):
    transport = httpx.ASGITransport(app, raise_app_exceptions=False)
    async with httpx.AsyncClient(transport=transport, base_url="http://app", headers=KEY) as http:
        found = [
            reply
            for path, body in BODIES.items()
            for reply in [
                await http.post(path, json=body),
                await http.post(path, json=body, headers={"Authorization": "Bearer wrong"}),
                await http.post(f"{path}?compare=nonsense", json=body),
                await http.post(path, content=str(body).replace("'", '"').replace("shop", "shp")),
                await http.post(path, content="{"),
                await http.post(path, content=" " * 2_000_000),
                await http.get(path),
            ]
        ]
    return [(reply.status_code, dict(reply.headers), reply.text) for reply in found]


@pytest.mark.slow
def test_every_reply_is_the_same_either_way():
    async def both_ways():
        settings = ServerSettings.load(api_key="secret", workers=1, max_body_mb=1)
        service = Service([], settings)
        app = create_app(service, settings)
        await service.pool.start()
        try:
            working = [await replies(app), await replies(DirectRoutes(app))]
        finally:
            await service.pool.close()
        service.pool = None  # A bug of ours.
        return working, [await replies(app), await replies(DirectRoutes(app))]

    working, broken = asyncio.run(both_ways())
    assert working[0] == working[1]
    assert broken[0] == broken[1]
    assert {status for status, *_ in working[0]} == {200, 401, 404, 405, 409, 413, 422}
    assert broken[0][0][0] == 500
