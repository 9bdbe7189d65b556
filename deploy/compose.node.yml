# A node alone, on this machine's sound card:
#   SONOMESH_TOKEN=... DEVICE=USB docker compose -f deploy/compose.node.yml up -d
name: sonomesh-node

services:
  node:
    extends: { file: compose.role.yml, service: role }
    command: node --device "${DEVICE:-default}" --health-file /tmp/alive
    environment:
      SONOMESH_TOKEN: ${SONOMESH_TOKEN:?give the token that sonomesh invite printed}
      SONOMESH_CEILING: ${SONOMESH_CEILING:-960} # B/s; more lets the fusion center rebuild more speech
      XDG_STATE_HOME: /site # it notes its microphone's USB port there
    # The folder and a rule, where `devices` would miss a microphone that is plugged in again.
    volumes: ["/dev/snd:/dev/snd", "state:/site"]
    device_cgroup_rules: ["c 116:* rw"] # ALSA
    group_add: ["${AUDIO_GID:-29}"] # the host's audio group; 29 on Debian and its kin
    healthcheck: # it has sent a packet lately
      interval: 30s
      test: [CMD, python, -c, "import os, time; exit(time.time() - os.path.getmtime('/tmp/alive') > 10)"]

volumes:
  state:
