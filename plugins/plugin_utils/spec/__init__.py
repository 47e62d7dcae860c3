"""On the controller: an inventory and a profile in, one checked Spec out."""
