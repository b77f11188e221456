from .errors import BisulfyError as BisulfyError
from .errors import InputError as InputError
from .errors import OptionError as OptionError
from .errors import OutputError as OutputError
from .options.call import CallOptions as CallOptions
from .version import __version__ as __version__
