# A fusion center alone, for a site that `sonomesh init` wrote on this machine:
#   SITE=$PWD/site OWNER=$(id -u):$(id -g) docker compose -f deploy/compose.fusion.yml up -d
name: sonomesh-fusion

services:
  fusion:
    extends: { file: compose.role.yml, service: role }
    command: fusion --site /site
    user: ${OWNER:?give the owner of the site as UID:GID}
    environment: [SONOMESH_MQTT, SONOMESH_MQTT_USERNAME, SONOMESH_MQTT_PASSWORD, SONOMESH_MQTT_CA]
    volumes:
      - type: bind
        source: ${SITE:?give the absolute path of the site}
        target: /site
        bind: { create_host_path: false }
