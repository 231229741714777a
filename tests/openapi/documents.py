"""Short ways to write the parts of an OpenAPI document."""

TEXT, WHOLE, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}
FILE = {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
NOWHERE = "http://127.0.0.1:9"
"""The server of documents whose tools are never called."""


def array(items):
    return {"type": "array", "items": items}


def record(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def parameter(name, place="query", schema=TEXT, **more):
    return {"name": name, "in": place, "schema": schema, "required": place == "path"} | more


def body(schema, media_type="application/json", required=True, **media):
    return {"requestBody": {"required": required, "content": {media_type: {"schema": schema} | media}}}


def operation(*parameters, id="op", **fields):
    return {"operationId": id, "summary": "Do it.", "parameters": list(parameters)} | fields


def document(paths, version="3.0.3", schemas=None, schemes=None, **top):
    components = {"schemas": schemas or {}, "securitySchemes": schemes or {}}
    return {"openapi": version, "servers": [{"url": NOWHERE}], "paths": paths, "components": components} | top


def one(route, *parameters, top=None, **fields):
    """A document whose only operation is `op`."""
    method, path = route.split(" ")
    return document({path: {method.lower(): operation(*parameters, **fields)}}, **(top or {}))
