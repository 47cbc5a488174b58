-- A run that failed or ran out of budget is a turn of the conversation too.
UPDATE runs SET turn_bytes = message_bytes WHERE state IN (3, 5);
