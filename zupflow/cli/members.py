"""Operator commands: sign in as the local owner, invite members and add organizations."""

import json
from typing import TYPE_CHECKING

import click

from zupflow.cli.running import run_with_services

if TYPE_CHECKING:
    from zupflow.core.scope import Environment
    from zupflow.core.tenancy.access import Role
    from zupflow.services.context import Services

# `Role` is not imported, so that `--help` stays fast.
_ROLES = "viewer", "operator", "developer", "admin", "owner"


@click.command()
def login() -> None:
    """Print a link that signs the local owner in to the Console."""
    click.echo(run_with_services(create_sign_in_link))
    click.echo("It works once, within ten minutes.", err=True)


@click.command()
@click.argument("who")
@click.option("--role", type=click.Choice(_ROLES), required=True)
@click.option("--organization", help="Its id. Needed when there are several.")
@click.option("--subject", is_flag=True, help="WHO is the provider's `sub`, and joins at once.")
def invite(who: str, role: "Role", organization: str | None, subject: bool) -> None:
    """Invite the email address WHO, as is needed for the first owner under OIDC."""
    from zupflow.services.tenancy import organizations

    add_member = organizations.add_member_by_subject if subject else organizations.invite_member
    run_with_services(lambda services: add_member(services, organization, who, role))
    click.echo(f"{who} can now sign in as {role}{'' if subject else ', within seven days'}.")


@click.group()
def organization() -> None:
    """List and add organizations."""


@organization.command("list")
def list_organizations() -> None:
    """Print each organization's id and name."""
    for record in run_with_services(lambda services: services.stores.members.list_organizations()):
        click.echo(f"{record.id}  {record.name}")


@organization.command()
@click.argument("name")
@click.option("--owner", help="An email address to invite as its owner.")
@click.option("--environment", type=click.Choice(["sandbox", "production"]), default="sandbox")
def create(name: str, owner: str | None, environment: "Environment") -> None:
    """Add an organization with one workspace, and print their ids and an admin key as JSON."""
    from zupflow.services.tenancy import organizations

    credentials = run_with_services(
        lambda services: organizations.create_organization(services, name, environment, owner)
    )
    click.echo(json.dumps(credentials))


async def create_sign_in_link(services: "Services", listen_url: str | None = None) -> str:
    """Return a single-use Console sign-in URL, under the public URL or else `listen_url`."""
    from zupflow.services.tenancy import sign_in

    base_url = services.settings.public_url or listen_url or f"http://{services.settings.listen}"
    base_url = base_url.replace("//0.0.0.0:", "//127.0.0.1:").replace("//[::]:", "//[::1]:")
    return f"{base_url.rstrip('/')}/console/login?token={await sign_in.create_link_token(services)}"
