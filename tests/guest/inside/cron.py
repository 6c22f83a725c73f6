"""What real cron started, every minute and with its own environment, while the other tests ran."""

from tests.guest.inside.machine import wait_until_the_unit_is_gone


def test_with_linger_the_kernel_holds_the_cap(cron):
    [(code, said)] = cron["linger"].outcomes()
    assert code == 137 and "50M, by systemd" in said
    assert "PATH=/usr/bin:/bin\n" in cron["linger"].read("env")
    assert "XDG_RUNTIME_DIR" not in cron["linger"].read("env")
    wait_until_the_unit_is_gone(cron["linger"])


def test_without_linger_the_watchdog_does_and_says_why(cron):
    [(code, said)] = cron["no linger"].outcomes()
    assert code == 137 and "50M, by the watchdog" in said and "loginctl enable-linger" in said


def test_an_overlap_exits_75_and_a_quiet_success_prints_nothing(cron):
    first, (code, said) = cron["overlap"].outcomes()
    assert first == (0, "")
    assert code == 75 and "running already" in said
    assert cron["overlap"].read("calls") == "\n"


def test_a_stuck_job_stays_stopped_and_calls_no_agent_again(cron):
    assert [code for code, _ in cron["stuck"].outcomes()] == [2, 2]
    assert cron["stuck"].read("calls") == "\n"
