"""All that passes between a run and a person: questions, replies, orders and notifications."""
