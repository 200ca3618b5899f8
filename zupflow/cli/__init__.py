"""The `zupflow` command. Subcommands import lazily, so that `--help` starts quickly."""

import click

import zupflow
from zupflow.cli import (
    apply,
    database,
    demo,
    dev,
    doctor,
    erasure,
    evaluations,
    export_manifest,
    flows,
    knowledge,
    maintenance,
    members,
    runs,
    server,
)
from zupflow.tuning import tune_command


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(zupflow.__version__)
def main() -> None:
    """Durable AI agents and scripted chat flows, for many customers."""
    tune_command()


main.add_command(demo.demo)
main.add_command(dev.dev)
main.add_command(apply.apply)
main.add_command(export_manifest.export_manifest)
main.add_command(runs.run)
main.add_command(runs.chat)
main.add_command(runs.runs)
main.add_command(evaluations.evaluate)
main.add_command(erasure.erase)
main.add_command(doctor.doctor)
main.add_command(server.init)
main.add_command(server.serve)
main.add_command(database.database)
main.add_command(flows.flow)
main.add_command(knowledge.knowledge)
main.add_command(members.login)
main.add_command(members.invite)
main.add_command(members.organization)
main.add_command(maintenance.resume)
main.add_command(maintenance.backup)
main.add_command(maintenance.restore)
main.add_command(maintenance.compact)
main.add_command(maintenance.rotate_key)
