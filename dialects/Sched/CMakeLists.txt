tpo_tablegen(SchedDialectIncGen SchedOps.td
  SchedDialect.h.inc "-gen-dialect-decls -dialect=sched"
  SchedDialect.cpp.inc "-gen-dialect-defs -dialect=sched"
  SchedTypes.h.inc "-gen-typedef-decls -typedefs-dialect=sched"
  SchedTypes.cpp.inc "-gen-typedef-defs -typedefs-dialect=sched"
  SchedAttrs.h.inc "-gen-attrdef-decls -attrdefs-dialect=sched"
  SchedAttrs.cpp.inc "-gen-attrdef-defs -attrdefs-dialect=sched"
  SchedOps.h.inc -gen-op-decls
  SchedOps.cpp.inc -gen-op-defs)
tpo_tablegen(SchedInterfacesIncGen SchedInterfaces.td
  SchedInterfaces.h.inc -gen-op-interface-decls
  SchedInterfaces.cpp.inc -gen-op-interface-defs)

tpo_add_compiler_library(SchedDialect
  SOURCES LaunchOp.cpp SchedDialect.cpp SchedOps.cpp SchedSteps.cpp SchedTypes.cpp
  LIBRARIES MLIRIR TpoDialect TpoPlan
  DEPENDS SchedDialectIncGen SchedInterfacesIncGen)
