from handoff import Client

with Client() as client:
    for text in client.run("Why is the sky blue?").text():
        print(text, end="", flush=True)
