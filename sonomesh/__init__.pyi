# The public API. Each heading below is a section of docs/reference.md.
# ruff: noqa: I001

## Locating sources
from sonomesh.api import locate as locate
from sonomesh.api import track as track
from sonomesh.api import survey as survey
from sonomesh.offline.pipeline import Result as Result
from sonomesh.offline.nodes import SentBytes as SentBytes
from fusion_center.stages import Estimate as Estimate
from fusion_center.stages import Source as Source
from sonomesh.offline.surveying import Survey as Survey
from protocol.layout import Layout as Layout
from protocol.room import Room as Room
from protocol.building import Building as Building
from protocol.errors import InputError as InputError

## Planning
from sonomesh.planning.coverage import plan as plan
from sonomesh.planning.coverage import Coverage as Coverage
from sonomesh.planning.coverage import Forecast as Forecast
from sonomesh.plots.coverage import coverage_figure as coverage_figure

## Files and plots
from sonomesh.files.microphone_table import read_microphones as read_microphones
from sonomesh.files.room_table import read_room as read_room
from sonomesh.plots.maps import result_figure as result_figure
from sonomesh.plots.maps import draw_map as draw_map
from sonomesh.plots.maps import draw_spectrum as draw_spectrum

## Presets and your own method
from sonomesh.presets import Preset as Preset
from sonomesh.presets import resolve_preset as resolve_preset
from protocol.codec.encoding import Encoding as Encoding
from fusion_center.stages import Window as Window
from fusion_center.stages import Spectra as Spectra
from fusion_center.stages import Spectrum as Spectrum
from fusion_center.stages import Finding as Finding
from fusion_center.stages import PowerMap as PowerMap
from fusion_center.paper_grid import Grid as Grid
from node.encoder import Encoder as Encoder
from protocol.codec.tiles import Tiles as Tiles
from protocol.codec.matrix import sensing_matrices as sensing_matrices

## Sparse Bayesian learning
from fusion_center.sbl import model_covariance as model_covariance
from fusion_center.sbl import update_sums as update_sums
from fusion_center.sbl import posterior_mean as posterior_mean
from fusion_center.sbl import residual_energy as residual_energy

## Simulations and studies
from simulator.offline import simulate as simulate
from simulator.offline import Simulation as Simulation
from sonomesh.studies.runner import run_study as run_study
from sonomesh.studies.harness.report import Report as Report

## The robot
from binaural_robot.robot import Robot as Robot
from binaural_robot.robot import Step as Step
from binaural_robot.geometry import Pose as Pose
from binaural_robot.belief import Belief as Belief
from sonomesh.robot_world import World as World
from protocol.head import Head as Head
from protocol.head import load_head as load_head
from fusion_center.events.detection import Span as Span
from fusion_center.events.event import Event as Event
from sonomesh.api import events as events
