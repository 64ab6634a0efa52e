"""The stages of SoFiA 2's source finder, in the order in which `skysift.hi.find` runs them.

    working = sofia.precondition(cube, settings)
    mask = sofia.find_voxels(working, settings)
    linked = sofia.link(working, mask, settings)
    reliability = sofia.assess_reliability(linked, settings)
    grown = sofia.dilate(working, reliability.kept, settings)
    found = sofia.measure_detections(cube, working, grown, settings, reliability=reliability)

Given `SofiaSettings` or a parameter file, a stage that they switch off passes its input through.
Given a dict of a few settings, or nothing, the stage that is called is switched on.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
