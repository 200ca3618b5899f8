"""One module for each section of the Console, which lists its screens in `pages`.

A view returns its template's variables or a response. A form action returns an `ActionResult`.
"""
