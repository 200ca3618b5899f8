"""Importing, exporting and listing contacts through the API."""


async def post_csv(zf, chat, content, **options):
    """Send `content` to the import route for the connection of `chat`, and return the response."""
    params = {"connection_id": chat.id if chat else "", **options}
    return await zf.ws.request("POST", "/contact-imports", params=params, content=content)


async def import_csv(zf, chat, content, **options):
    """Like `post_csv`, but assert success and return the result."""
    response = await post_csv(zf, chat, content, **options)
    assert response.status_code == 200, response.text
    return response.json()


async def export_csv(zf, **filters):
    """Return the bytes of the export for `filters`."""
    response = await zf.ws.request("GET", "/contacts.csv", params=filters)
    assert response.status_code == 200, response.text
    return response.content


async def list_contacts(zf, **query):
    """Return the first 200 contacts that `query` selects, by `external_id`."""
    page = await zf.ws.get("/contacts", limit=200, **query)
    return {contact["external_id"]: contact for contact in page["data"]}


async def list_external_ids(zf, **query):
    """Return the sorted keys of `list_contacts`."""
    return sorted(await list_contacts(zf, **query))
