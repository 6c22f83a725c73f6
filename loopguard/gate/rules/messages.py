"""Mail, chat and other messages that reach a person."""

from loopguard.gate.rules.table import hold, let

RULES = [
    let("""
        sendmail -bp|-bv|-bt
        msmtp --serverinfo|--pretend|-P
        swaks --server=localhost*|--server=127.*|-s=localhost*|-s=127.*|--quit-after|-q
        apprise -d|--details
    """),
    hold(
        "sends a message to someone",
        """
        mail|mailx|s-nail|mutt|neomutt -s|--subject|-t
        mail|mailx|s-nail|mutt|neomutt ... *@*
        sendmail|msmtp|ssmtp|swaks|sendemail|sendEmail|mpack
        git send-email|imap-send
        slackcat|slack-post|telegram-send|discord.sh|apprise|matrix-commander|wall
        osascript -e=*Messages*send*|-e=*Mail*send*
        mosquitto_pub -h=*|--host=* !-h=localhost|-h=127.*|--host=localhost
        """,
    ),
]
