# A simulated room, its nodes and a fusion center:   docker compose up
# Another scene, another number of nodes:            SCENE=walking NODES=6 docker compose up
name: sonomesh

x-role: &role
  image: sonomesh:local
  pull_policy: never
  init: true # passes a stop on to a role that is still starting
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging:
    driver: local # rotates, so that a long run fills no disk

x-health: &health
  interval: 5s
  start_period: 60s

services:
  # Writes the site file and the keys, then ends. A later run keeps the keys.
  init:
    <<: *role
    build: # the one image of all the roles
      context: .
      args: [BASE_IMAGE]
    pull_policy: build
    command: init /site --replace --host fusion --port 5550 --scene "${SCENE:-demo}" --nodes ${NODES:-8}
    working_dir: /project
    volumes: [".:/project:ro", "site:/site", "tokens:/site/tokens"]
    network_mode: none

  simulator:
    <<: *role
    command: simulator --free-clocks --bind 0.0.0.0 --port 5560 --scene "${SCENE:-demo}" --nodes ${NODES:-8}
    working_dir: /project
    volumes: [".:/project:ro"]
    ports: ["127.0.0.1:5560-5562:5560-5562"] # audio, truth and control
    depends_on: &after-init
      init: { condition: service_completed_successfully }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5560))"]

  fusion:
    <<: *role
    command: fusion --site /site --bind 0.0.0.0 --truth simulator:5561 --no-setup --http 0.0.0.0:5558
    ports: ["127.0.0.1:5558:5558"] # the dashboard; for its link: docker compose exec fusion sonomesh link --site /site
    environment: &site-settings # unread, but a change makes compose start the container anew
      SITE_MADE_FROM: ${SCENE:-demo} ${NODES:-8}
    volumes: ["site:/site"] # it stores the calibration there
    depends_on: *after-init
    restart: on-failure
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import socket; socket.create_connection(('127.0.0.1', 5550))"]

  # Has the simulator clap, as a person would, until the nodes' clocks agree; then ends.
  calibrate:
    <<: *role
    command: calibrate --site /site --simulator simulator:5560 --wait
    environment: *site-settings
    volumes: ["site:/site"]
    depends_on: *after-init

  # Each replica takes a token that no other holds. None can see the fusion center's key.
  # The ceiling is the top of the dashboard's budget slider; at a real site, leave it out.
  node:
    <<: *role
    command: node --token-dir /site/tokens --simulator simulator:5560 --health-file /tmp/alive --ceiling ${CEILING:-3840}
    environment: *site-settings
    volumes: ["tokens:/site/tokens:ro"]
    deploy:
      replicas: ${NODES:-8}
    depends_on: *after-init
    restart: on-failure
    healthcheck: # it has sent a packet lately
      <<: *health
      test: [CMD, python, -c, "import os, time; exit(time.time() - os.path.getmtime('/tmp/alive') > 10)"]

volumes:
  site:
  tokens:
