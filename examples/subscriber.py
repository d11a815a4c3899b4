"""Prints incidents. Run it in the viewer's folder from `railwatch init`."""

import argparse
import json

import paho.mqtt.client as mqtt

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("host", help="the broker's host")
parser.add_argument("port", type=int, help="the broker's port, such as 8883")
parser.add_argument("cluster", help="the cluster's name")
options = parser.parse_args()
seen = set()


def on_message(client, userdata, message):
    incident = json.loads(message.payload)
    if incident["event_id"] not in seen:  # Delivery is at least once.
        seen.add(incident["event_id"])
        print(incident["event"], incident["summary"], "->", incident["command"], flush=True)


# With a fixed id and a persistent session, the broker keeps the incidents that come while this is down.
client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "my-pager", clean_session=False)
client.on_connect = lambda *_: client.subscribe(f"railwatch/v1/{options.cluster}/incidents", qos=1)
client.on_message = on_message
try:
    client.tls_set("ca.crt", "tls.crt", "tls.key")
    client.connect(options.host, options.port)
except OSError as error:
    parser.exit(2, f"cannot connect with the ca.crt, tls.crt and tls.key of this folder: {error}\n")
client.loop_forever()
