"""The one loop: collection, optimiser steps and evaluation."""
