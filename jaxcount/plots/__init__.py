"""Pictures. Only this folder draws, and matplotlib is not imported until a picture is asked for."""
