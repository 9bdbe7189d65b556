# What compose.node.yml and compose.fusion.yml share.
services:
  role:
    image: sonomesh:local
    build:
      context: ..
      args: [BASE_IMAGE]
    pull_policy: build
    init: true
    restart: unless-stopped
    network_mode: host # a published port would bypass the host's firewall
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local
