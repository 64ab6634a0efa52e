"""MTObjects for radio cubes (Teeninga et al. 2016; Arnoldus 2015), as ``hi.find`` runs it."""
