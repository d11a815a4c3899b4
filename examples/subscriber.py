"""Prints incidents. Run it in the viewer's folder: python subscriber.py BROKER_HOST PORT CLUSTER"""

import json
import sys

import paho.mqtt.client as mqtt

host, port, cluster = sys.argv[1:]
seen = set()


def on_message(client, userdata, message):
    incident = json.loads(message.payload)
    if incident["event_id"] not in seen:  # Delivery is at least once.
        seen.add(incident["event_id"])
        print(incident["event"], incident["summary"], "->", incident["command"], flush=True)


# With a fixed id and a lasting session, the broker keeps what comes while this is away.
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "my-pager", clean_session=False)
client.tls_set("ca.crt", "tls.crt", "tls.key")
client.on_connect = lambda *_: client.subscribe(f"railwatch/v1/{cluster}/incidents", qos=1)
client.on_message = on_message
client.connect(host, int(port))
client.loop_forever()
