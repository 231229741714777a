"""The REST API that billing.yaml describes: python billing_api.py PORT"""

import os
import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

INVOICES = {7: {"number": 7, "email": "ola@example.com", "cents": 4900, "refunded": 0}}


async def invoices(request: Request) -> JSONResponse:
    if request.headers.get("authorization") != f"Bearer {os.environ['BILLING_KEY']}":
        return JSONResponse({"error": "The key is wrong."}, 401)
    if request.method == "GET":
        return JSONResponse(list(INVOICES.values()))
    if (found := INVOICES.get(request.path_params["number"])) is None:
        return JSONResponse({"error": "There is no such invoice."}, 404)
    found["refunded"] += (await request.json())["cents"]
    return JSONResponse(found)


routes = [Route("/invoices", invoices), Route("/invoices/{number:int}/refunds", invoices, methods=["POST"])]
uvicorn.run(Starlette(routes=routes), port=int(sys.argv[1]), log_level="warning")
