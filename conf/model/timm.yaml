# Any model of timm. Unless they are set, data.size and scaling are the model's own. See docs/backbones.md.
_target_: tsr.models.backbone.Backbone
name: resnet18.a1_in1k
pretrained: true  # true: from the Hugging Face hub. false: random weights. Or a folder with a model.safetensors
freeze: 0  # this many stages do not learn, counted from the stem. true: all but the classifier
lr_scale: 0.3  # the pretrained layers' learning rate, as a share of the classifier's
dropout: null  # before the classifier. null: as timm has it
drop_path: null  # stochastic depth
