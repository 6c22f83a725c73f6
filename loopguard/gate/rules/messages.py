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
        b4 send
        himalaya ... send|reply|forward
        aws ses|sesv2|sns|sqs|pinpoint send-*|publish*
        slack|slack-cli chat|file|message send|upload|post|update|delete
        slackcat|slack-post|telegram-send|discord.sh|apprise|matrix-commander|wall
        signal-cli|keybase ... send
        ntfy publish|pub|send
        twilio *:create|*:remove|*:update|email:send
        toot|twurl|bsky post
        osascript -e=*Messages*send*|-e=*Mail*send*
        mosquitto_pub -h=*|--host=* !-h=localhost|-h=127.*|--host=localhost
        """,
    ),
]
