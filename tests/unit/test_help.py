from click.testing import CliRunner

from fleet.cli.main import COMMANDS, cli


def test_each_commands_help_has_an_example():
    helps = {name: CliRunner().invoke(cli, [name, "--help"]).stdout for name in COMMANDS}
    assert [
        name for name, text in helps.items() if f"fleet {name}" not in text.partition("Example:")[2]
    ] == []
