from ethotag.cli.commands.predict import command as predict_command
from ethotag.cli.options.parameter_names import format_for_command, select_command


def test_format_for_command_in_predict_names_rate_option_of_train():
    select_command(predict_command, [])
    assert format_for_command("Train with `model_rate_hz=20` or less") == "Train with --rate 20 or less"
