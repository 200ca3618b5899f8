"""The `zupflow export-manifest` command."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from zupflow.cli.remote import with_client
from zupflow.cli.terminal import print_json, print_text

if TYPE_CHECKING:
    from zupflow.client import Zupflow


@click.command("export-manifest")
@click.option(
    "--output-directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write zupflow.yaml there, with uploaded documents and datasets as files.",
)
@with_client
def export_manifest(client: "Zupflow", output_directory: Path | None, as_json: bool) -> None:
    """Print the environment as a manifest, with ${VARIABLES} in place of its secrets."""
    from zupflow.core.formats.documents import MAX_DOCUMENT_BYTES
    from zupflow.core.formats.yaml_text import to_yaml
    from zupflow.manifests.exporting import ManifestExporter

    exporter = ManifestExporter(client, output_directory=output_directory)
    try:
        manifest = exporter.export_manifest()
        content = to_yaml(manifest).encode()
        if output_directory:
            output_directory.mkdir(parents=True, exist_ok=True)
            (output_directory / "zupflow.yaml").write_bytes(content)
    except OSError as error:
        raise click.ClickException(f"{error.filename}: {error.strerror}.") from None
    if as_json:
        print_json(manifest)
    elif not output_directory:
        click.echo(content, nl=False)
    if len(content) > MAX_DOCUMENT_BYTES:
        hint = "Split it into several files." if output_directory else "Use --output-directory."
        exporter.warnings.append(f"`apply` reads at most {MAX_DOCUMENT_BYTES} bytes. {hint}")
    for warning in exporter.warnings:
        print_text(f"Warning: {warning}", "yellow", err=True)
    if exporter.variables:
        names = (
            f"{name} (optional)" if name in exporter.optional_variables else name
            for name in exporter.variables
        )
        print_text(f"Before you apply it, set {', '.join(names)}.", err=True)
