"""The routes that skip the role check, each with what authorizes it instead."""

UNGUARDED_ROUTES = {
    "GET /health": "public",
    "GET /ready": "public",
    "GET /metrics": "the operator's own token",
    "GET /v1/me": "any key or member, and it tells only of them",
    "GET /connect/client.json": "public, for OAuth providers",
    "GET /connect/{token}": "the link's secret",
    "POST /connect/{token}": "the link's secret",
    "GET /connect/callback": "the state, and the browser's cookie",
    "GET /channel-apps/callback": "the state",
    "GET /webhook/{channel}/{public_hash}": "the provider's handshake credential",
    "POST /webhook/{channel}/{public_hash}": "the provider's signature",
    "OPTIONS /chat/{public_hash}/{resource}": "a preflight, for the listed origins",
    "GET /chat/{public_hash}/widget.js": "public",
    "POST /chat/{public_hash}/visitors": "public, where the connection allows anonymous visitors",
    "GET /chat/{public_hash}/messages": "the visitor's token",
    "POST /chat/{public_hash}/messages": "the visitor's token",
    "POST /chat/{public_hash}/files": "the visitor's token",
    "GET /chat/{public_hash}/files/{file_id}": "the visitor's token",
    "OPTIONS /chat/{public_hash}/files/{file_id}": "a preflight, for the listed origins",
    "POST /chat/{public_hash}/ag-ui": "the visitor's token",
    "POST /chat/{public_hash}/presses": "the visitor's token",
    "POST /chat/{public_hash}/feedback": "the visitor's token",
    "POST /chat/{public_hash}/tool-results": "the visitor's token",
    "GET /chat/{public_hash}/settings": "the visitor's token",
    "GET /chat/{public_hash}/threads": "the visitor's token",
    "POST /chat/{public_hash}/openings": "the visitor's token",
    "GET /chat/{public_hash}/events": "the visitor's token",
}

VIEWER_WRITE_OPERATIONS = {
    "remove_member": "anybody may leave, and the store refuses a viewer the rest",
    "search_knowledge_base": "changes nothing but the usage of its embedding model",
    "check_flow": "changes nothing",
    "preview_broadcast": "changes nothing",
    "preview_condition": "changes nothing",
}
