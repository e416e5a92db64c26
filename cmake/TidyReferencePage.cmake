# Turns INPUT, which mlir-tblgen wrote from SOURCE for MLIR's own site, into the page OUTPUT.
file(READ ${INPUT} text)
string(REGEX REPLACE "^<!--[^\n]*-->\n+(# [^\n]*\n+)?" "" text "${text}")
string(REPLACE "[TOC]\n" "" text "${text}")
string(REGEX REPLACE " +\n" "\n" text "${text}")
string(REGEX REPLACE "\n\n\n+" "\n\n" text "${text}")
string(STRIP "${text}" text)
file(WRITE ${OUTPUT}
  "<!-- Generated from ${SOURCE}. Edit that, then build the tpo-docs target. -->\n\n"
  "# ${TITLE}\n\n${text}\n")
